"""CSV and TSV files, as people save them."""
