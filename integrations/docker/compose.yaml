# Two storage servers that share nothing, and builders that use whichever is up.
x-storage: &storage
  image: ${UNLADEN_IMAGE:-unladen}
  command: disk serve --size 16G --quota 2G --temporary -i 0.0.0.0 --allow ${SUBNET:-10.213.0.0/24}
  user: "65534"
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped

services:
  storage1: *storage
  storage2: *storage

  # docker compose run builder. The host needs nbd.ko, and the image needs mkfs.ext4.
  builder:
    image: ${BUILDER_IMAGE:-builder}
    profiles: [build]
    privileged: true
    working_dir: /src
    volumes:
      - /dev:/dev
      - ${SOURCE:-.}:/src
    command: --scratch /src,store=nbd://storage1,store=nbd://storage2 --keep /src/out -- make

networks:
  default:
    ipam:
      config:
        - subnet: ${SUBNET:-10.213.0.0/24}
