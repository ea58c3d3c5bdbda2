# From the project's root: docker build -f interfaces/Dockerfile -t dfnc-nipype .
FROM python:3.12-slim

RUN apt-get update && apt-get install -y --no-install-recommends graphviz && rm -rf /var/lib/apt/lists/*
COPY setup.cfg pyproject.toml README.md LICENSE /src/
COPY dfnc_nipype /src/dfnc_nipype
RUN pip install --no-cache-dir /src && rm -r /src

# The image is read-only under Apptainer, and the user may have no home in it.
ENV NUMBA_CACHE_DIR=/tmp/dfnc-nipype-numba MPLCONFIGDIR=/tmp/dfnc-nipype-matplotlib
ENTRYPOINT ["dfnc-nipype"]
