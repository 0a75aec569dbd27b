"""The account of one exchange, as console lines, a log record, a view and an export."""
