"""Discovery of source files on disk, in archives and on S3."""
