# What the jobs need under `snakemake --sdm conda`. conda-forge lacks several of these, hence pip.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - torch==2.14.1
      - torchvision==0.29.1
      - litgpt==0.5.13
      - huggingface_hub==1.3.7
      - click==8.5.1
      - lightning==2.6.6
      - litdata==0.2.76
      - transformers==5.3.0
      - tokenizers==0.22.2
      - safetensors==0.8.0
      - datasets==5.0.1
      - pandas==3.1.2
      - numpy==2.4.6
      - pyarrow==27.0.0
      - scikit-learn==1.9.1
      - scipy==1.17.1
      - pydantic==2.14.4
      - PyYAML==6.0.5
      - xxhash==4.1.0
      - snakemake==9.27.2
      - snakemake-executor-plugin-slurm==2.8.0
