"""results/report.html: the stages' records on one page. It reads footers and a bounded sample, never all rows."""
