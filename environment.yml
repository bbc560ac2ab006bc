# From the repository's root: conda env create -f environment.yml && conda activate paperlib
# For an NVIDIA GPU, change pytorch to pytorch-gpu: plain pytorch may pick the CPU build.
name: paperlib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch>=2.11
  - torchvision>=0.26
  - jupyterlab>=4.2
  - anywidget>=0.9
  - papermill>=2.6
  - nbval>=0.11
  - matplotlib-base>=3.9
  - seaborn>=0.13
  - pandas>=2.2
  - numba>=0.60
  - scipy>=1.13
  - scikit-learn>=1.5
  - cloudpickle>=3
  - filelock>=3.30
  - joblib>=1.5.3
  - openpyxl>=3.1
  - pillow>=11
  - platformdirs>=4
  - pooch>=1.8
  - pyarrow>=15
  - safetensors>=0.4
  - tqdm>=4.66
  - pip
  - pip:
      - -e .[dev]
