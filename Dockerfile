# The controller: API, worker and command line. The base needs Python 3.11 or later as python3.
ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS dependencies
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never
WORKDIR /source
COPY scripts/install_uv.py ./
RUN python3 install_uv.py /usr/local/bin/uv && uv venv --quiet --python python3 /opt/hermetic
COPY pyproject.toml uv.lock ./
RUN uv export --quiet --frozen --no-dev --no-emit-project --output-file requirements.txt \
 && uv pip install --quiet --system-certs --python /opt/hermetic --require-hashes --requirements requirements.txt

FROM dependencies AS project
COPY README.md ./
COPY sandbox_image sandbox_image
COPY controller controller
RUN uv pip install --quiet --system-certs --python /opt/hermetic --no-deps --prefix /project .

FROM ${BASE_IMAGE}
# The official images ship the standard library without bytecode, which a read-only root could not cache.
RUN python3 -m compileall -q -x 'site-packages|/tests?/' "$(python3 -c 'import os; print(os.path.dirname(os.__file__))')" \
 && echo "hermetic:x:10001:10001::/var/lib/hermetic:/bin/sh" >> /etc/passwd \
 && echo "hermetic:x:10001:" >> /etc/group \
 && install -d -o 10001 -g 10001 -m 700 /var/lib/hermetic /var/lib/hermetic-worker
COPY --from=dependencies /opt/hermetic /opt/hermetic
COPY --from=project /project /opt/hermetic

ENV PATH=/opt/hermetic/bin:$PATH HERMETIC_HOME=/var/lib/hermetic PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /var/lib/hermetic
EXPOSE 8420
ENTRYPOINT ["hermetic"]
CMD ["serve", "--host", "0.0.0.0"]
