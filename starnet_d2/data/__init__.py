"""From files to records, and from records to episodes and support sets."""
