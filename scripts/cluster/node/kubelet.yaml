apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://@STATE@/n@N@/containerd.sock
address: 10.77.0.@N@
tlsCertFile: @STATE@/pki/n@N@.crt
tlsPrivateKeyFile: @STATE@/pki/n@N@.key
authentication: {x509: {clientCAFile: @STATE@/pki/ca.crt}}
clusterDNS: [10.77.0.1]
clusterDomain: cluster.local
resolvConf: ""
volumePluginDir: @STATE@/n@N@/flex
podPidsLimit: 256
nodeLeaseDurationSeconds: 20

# The node is a guest: it leaves the machine's settings alone, and takes no fright at its disk.
cgroupDriver: cgroupfs
cgroupRoot: /
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: @FILES@
evictionHard: {memory.available: 0%, nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%, imagefs.inodesFree: 0%}
imageGCHighThresholdPercent: 100
imageGCLowThresholdPercent: 99
