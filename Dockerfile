# This image has never been built. See docs/deployment.md.
FROM python:3.11-slim-bookworm

COPY . /usr/src/tendril
RUN pip install --no-cache-dir --constraint /usr/src/tendril/requirements.txt /usr/src/tendril \
    && useradd --create-home tendril \
    && install --directory --owner tendril --mode 700 /data

USER tendril
WORKDIR /home/tendril
ENV TENDRIL_DATA_DIR=/data
VOLUME /data
EXPOSE 3000
CMD ["tendril", "serve"]
