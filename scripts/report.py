"""Write results/report.html."""

from tokenmill.job import command_line
from tokenmill.report.job import ReportJob
from tokenmill.report.page import write_report

if __name__ == "__main__":
    with command_line(ReportJob) as (job, _):
        write_report(job)
