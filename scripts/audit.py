"""Estimate the recall that a screen reached."""

from tokenmill.job import command_line
from tokenmill.score.screen.audit import audit_screen
from tokenmill.score.screen.job import AuditJob

if __name__ == "__main__":
    with command_line(AuditJob) as (job, _):
        audit_screen(job)
