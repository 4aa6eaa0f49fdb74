# Any build image, with unladen as its entrypoint.
ARG BASE=debian:stable
ARG UNLADEN=unladen
FROM $UNLADEN AS unladen
FROM $BASE
COPY --from=unladen /usr/bin/unladen /usr/bin/unladen
ENTRYPOINT ["/usr/bin/unladen", "run", "--fast"]
