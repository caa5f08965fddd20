"""What `swanlab watch` reads: an SQLite index, and a folder of points for each chart."""
