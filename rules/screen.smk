rule draw_screen_sample:
    """Freeze the pages to which a screen is fitted."""
    output:
        layout.SCREEN_SAMPLE,
    log:
        "logs/screen/{source}/{classifier}/sample-{key}.log",
    localrule: True
    conda:
        "../envs/tokenmill.yaml"
    params:
        scripts=mill.scripts,
        job=mill.job("screen_sample"),
        pages=mill.untracked("source"),
    shell:
        "{params.scripts}/screen_sample.py --job {params.job:q} --pages {params.pages:q} 2>&1 | tee {log:q} >&2"


rule fit_screen:
    """Fit a cheap model to a classifier's scores, and choose its cut."""
    input:
        mill.inputs("screen"),
    output:
        directory(layout.SCREEN),
    log:
        "logs/screen/{source}/{classifier}/screen-{key}.log",
    conda:
        "../envs/tokenmill.yaml"
    threads: mill.threads("screen", locally=16)
    resources:
        **mill.resources("screen"),
    params:
        scripts=mill.scripts,
        job=mill.job("screen"),
        top=mill.untracked("top_of_all"),
    shell:
        "{params.scripts}/screen.py --job {params.job:q} --threads {threads} --top {params.top} 2>&1 | tee {log:q} >&2"


rule audit_screen:
    """Estimate the recall that a screen reached."""
    input:
        mill.inputs("audit"),
    output:
        layout.AUDIT,
    log:
        "logs/screen/{source}/{classifier}/audit.log",
    conda:
        "../envs/tokenmill.yaml"
    resources:
        **mill.resources("audit"),
    params:
        scripts=mill.scripts,
        job=mill.job("audit"),
    shell:
        "{params.scripts}/audit.py --job {params.job:q} 2>&1 | tee {log:q} >&2"
