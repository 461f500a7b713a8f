"""Read files, arrays and data frames into validated columns, and merge duplicate rows."""
