"""CSV and TSV files, as people save them.

`reader` is the way in. It asks `dialect` how the file is written, cuts the file into chunks where `syntax`
says that a row ends, and has `parser` turn each chunk into columns of text.
"""
