# The classes that tests ask for. A deployment under test must have them too.
apiVersion: leasebox.dev/v1alpha1
kind: SandboxClass
metadata: {name: busybox}
spec:
  image: leasebox-busybox:dev
---
apiVersion: leasebox.dev/v1alpha1
kind: SandboxClass
metadata: {name: small}
spec:
  resources: {memory: 64Mi, cpu: 500m, pids: 64, home: 8Mi, tmp: 4Mi}
---
apiVersion: leasebox.dev/v1alpha1
kind: SandboxClass
metadata: {name: small-busybox}
spec:
  image: leasebox-busybox:dev
  resources: {memory: 64Mi, cpu: 500m, pids: 64, home: 8Mi, tmp: 4Mi}
---
apiVersion: leasebox.dev/v1alpha1
kind: SandboxClass
metadata: {name: lazy}
spec:
  start: OnFirstCommand
