# The context is the bin directory of the tarball.
FROM scratch
COPY unladen /usr/bin/unladen
ENTRYPOINT ["/usr/bin/unladen"]
