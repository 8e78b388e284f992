from bigreg.output.figures import literal


def test_a_long_place_keeps_its_partition():
    place = "/a/long/way/down/to/the/flights/month=11/00000000.parquet, row 93"
    assert literal(place, keep_start=False) == "…o/the/flights/month=11/00000000.parquet, row 93"
