"""Loggers whose messages say who speaks, since a job's log has many authors."""

import logging

PREFIX = "kernel-lock: "


def get_logger(name: str) -> logging.Logger:
    logger = logging.getLogger(name)
    logger.addFilter(_add_prefix)
    return logger


def _add_prefix(record: logging.LogRecord) -> bool:
    record.msg = f"{PREFIX}{record.msg}"
    return True
