"""The account of one exchange, and its forms: console lines, a comment, a log record, a view and an export."""
