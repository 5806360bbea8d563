rule find_top:
    """Find where `top` cuts a whole source."""
    input:
        mill.inputs("top"),
    output:
        layout.TOP,
    log:
        "logs/top/{dataset}/{source}.log",
    conda:
        "../envs/tokenmill.yaml"
    params:
        job=mill.job("top"),
    shell:
        "{mill.scripts}/top.py --job {params.job:q} 2>&1 | tee {log:q} >&2"
