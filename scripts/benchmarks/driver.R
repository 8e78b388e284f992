# Times one R contender, and prints its result as a line of JSON.
arguments <- commandArgs(trailingOnly = TRUE)
path <- arguments[1]
formula <- as.formula(arguments[2])
code <- parse(arguments[3])
repeats <- as.integer(arguments[4])
long_seconds <- as.numeric(arguments[5])
packages <- c(arguments[-(1:5)], if (endsWith(path, ".parquet")) "nanoparquet")

for (package in c(packages, "jsonlite")) {
  if (!suppressMessages(require(package, character.only = TRUE, quietly = TRUE))) {
    cat(sprintf('{"skipped": "the R package %s is not installed"}\n', package))
    quit()
  }
}

read_data <- function() {
  data <- if (endsWith(path, ".parquet")) as.data.frame(read_parquet(path)) else read.csv(path)
  data[] <- lapply(data, function(column) if (is.character(column)) factor(column) else column)
  data
}

times <- numeric()
while (length(times) == 0 || (length(times) < repeats && times[1] <= long_seconds)) {
  times <- c(times, system.time(answer <- eval(code, new.env()))[["elapsed"]])
}
versions <- c(R = as.character(getRversion()), sapply(packages, function(p) as.character(packageVersion(p))))
result <- list(times = I(times), answer = as.list(answer), versions = as.list(versions))
cat("\n", toJSON(result, auto_unbox = TRUE, digits = I(17), na = "null"), "\n", sep = "")
