rule write_report:
    """Put the stages' records on one page."""
    input:
        mill.inputs("report"),
    output:
        layout.REPORT,
    log:
        "logs/report.log",
    conda:
        "../envs/tokenmill.yaml"
    resources:
        **mill.resources("report"),
    params:
        scripts=mill.scripts,
        job=mill.job("report"),
    shell:
        "{params.scripts}/report.py --job {params.job:q} 2>&1 | tee {log:q} >&2"
