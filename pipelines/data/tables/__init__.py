"""Tables: delimited text and Parquet, read in blocks so that memory follows the values kept."""
