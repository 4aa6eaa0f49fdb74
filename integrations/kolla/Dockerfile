# A Kolla image whose rootwrap is unladen's. Build it beside the tarball of scripts/package:
#   docker build --build-arg IMAGE=cinder-volume:TAG --build-arg SERVICE=cinder -t NEW .
ARG IMAGE
FROM $IMAGE
ARG SERVICE
# With OPTIONS=--trial the original goes on deciding.
ARG OPTIONS
USER 0
ADD unladen-*.tar.gz /opt/
# Kolla's sudoers rules name the wrappers in its virtual environment.
RUN ln -s /opt/unladen-*/bin/unladen /usr/local/bin/ && \
    /usr/local/bin/unladen rootwrap install "$SERVICE" --dir /var/lib/kolla/venv/bin $OPTIONS
USER $SERVICE
