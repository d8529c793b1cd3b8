"""What users look at: tables, pictures, the report, and label files."""
