"""What a model means: marginal effects, margins, contrasts, and models side by side."""
