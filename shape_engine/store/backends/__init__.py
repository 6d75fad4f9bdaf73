"""Storage back ends: a file system and S3."""
