apiVersion: leasebox.dev/v1alpha1
kind: SandboxClass
metadata: {name: online}
spec:
  network:
    mode: Allowlist
    allow:
      - {host: 127.0.0.2, port: 8001}  # the git server
      - {host: 127.0.0.2, port: 8002}  # the package index
