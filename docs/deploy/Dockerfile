# From the project's root: docker build -f docs/deploy/Dockerfile -t nightdesk .
FROM python:3.15-slim

# For `backup` and `restore`. It must be no older than the server.
RUN apt-get update && apt-get install -y --no-install-recommends postgresql-client && rm -rf /var/lib/apt/lists/*
RUN --mount=target=/src pip install --no-cache-dir --constraint /src/constraints.txt /src
RUN useradd --system --create-home nightdesk && install -d -o nightdesk -m 700 /data

USER nightdesk
ENV NIGHTDESK_DATA_DIR=/data
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["nightdesk"]
CMD ["serve", "--host", "0.0.0.0"]
