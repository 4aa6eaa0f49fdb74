# A build with its scratch on the storage servers. Its node needs nbd.ko. With --fast alone it needs
# no privilege and no /dev.
apiVersion: batch/v1
kind: Job
metadata:
  name: build
spec:
  # A lost server fails the build, and the next try passes that server over.
  backoffLimit: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: build
          # Made with builder.Dockerfile, so its entrypoint is `unladen run --fast`. It needs mkfs.ext4.
          image: builder
          workingDir: /src
          args:
            - --scratch=/src,store=nbd://unladen-storage-0.unladen-storage,store=nbd://unladen-storage-1.unladen-storage
            - --keep=/src/out
            - --
            - make
          securityContext: {privileged: true}
          volumeMounts:
            - {name: dev, mountPath: /dev}
            - {name: source, mountPath: /src}
      volumes:
        - name: dev
          hostPath: {path: /dev}
        - name: source
          persistentVolumeClaim: {claimName: source}
