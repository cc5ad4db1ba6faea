---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sandboxclasses.leasebox.dev
spec:
  group: leasebox.dev
  names:
    kind: SandboxClass
    plural: sandboxclasses
    singular: sandboxclass
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .spec.image
      name: Image
      type: string
    - jsonPath: .spec.network.mode
      name: Network
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A kind of sandbox that a lease can ask for.
        properties:
          spec:
            description: >-
              A kind of sandbox that a lease can ask for. What is left out comes from the
              class `default`.
            properties:
              image:
                description: "The image: a tag, or a reference with a digest."
                maxLength: 1024
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must name an image, with no spaces
                  rule: self.matches('^[!-~]+$')
              imagePullSecrets:
                description: Secrets with which nodes pull the image, beside the controller's own.
                items:
                  properties:
                    name:
                      description: A Secret in the release's namespace.
                      type: string
                  required:
                  - name
                  type: object
                nullable: true
                type: array
              jobs:
                description: What admitted jobs may do, and whether anything else may run.
                nullable: true
                properties:
                  allowExec:
                    description: >-
                      False refuses plain commands, file writes and ports, so that only admitted jobs
                      run.
                    nullable: true
                    type: boolean
                  budget:
                    description: What the jobs of one run may use in all.
                    nullable: true
                    properties:
                      calls:
                        description: Jobs that may be admitted.
                        format: uint32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      seconds:
                        description: Wall-clock seconds for which jobs may run.
                        format: uint32
                        minimum: 0.0
                        nullable: true
                        type: integer
                    type: object
                  executables:
                    description: What a manifest may name as its executable, letter for letter. `*` is anything.
                    items:
                      type: string
                    nullable: true
                    type: array
                  permissionMode:
                    description: The mode of a run that was given none. No mode replaces an approval.
                    enum:
                    - approval
                    - full_access
                    - debug
                    - null
                    nullable: true
                    type: string
                type: object
              maxLifetimeSeconds:
                description: The age at which a sandbox is replaced, whatever its lease.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
                x-kubernetes-validations:
                - message: must be from 1 second to a year
                  rule: self >= 1 && self <= 31536000
              network:
                description: What a sandbox can reach.
                nullable: true
                properties:
                  allow:
                    description: The hosts and ports of the mode Allowlist.
                    items:
                      description: Leave to connect to one port.
                      properties:
                        allowPrivate:
                          description: Lets the name resolve to a loopback, private or link-local address.
                          type: boolean
                        host:
                          description: A name, `*.suffix` for every name below it, or an IP address.
                          maxLength: 256
                          pattern: ^((\*\.)?[A-Za-z0-9_.-]+|\[?[0-9A-Fa-f:.]+\]?)$
                          type: string
                        port:
                          description: A TCP port.
                          format: uint16
                          maximum: 65535.0
                          minimum: 1.0
                          type: integer
                      required:
                      - host
                      - port
                      type: object
                    maxItems: 256
                    type: array
                  mode:
                    default: None
                    description: |-
                      None: loopback alone. Allowlist: what `allow` names, through a proxy.
                      Bridge: whatever the runtime's default network reaches.
                    enum:
                    - None
                    - Allowlist
                    - Bridge
                    type: string
                type: object
              nodeSelector:
                additionalProperties:
                  type: string
                description: The labels of the nodes that its Pods may run on.
                nullable: true
                type: object
              pool:
                description: >-
                  Sandboxes kept ready for runs that mount nothing. It is not taken from
                  `default`.
                nullable: true
                properties:
                  size:
                    description: How many to keep ready. They count toward capacity, and give way to runs.
                    format: uint16
                    maximum: 65535.0
                    minimum: 0.0
                    type: integer
                required:
                - size
                type: object
              resources:
                description: Limits of each sandbox.
                nullable: true
                properties:
                  cpu:
                    description: Cores.
                    maxLength: 32
                    nullable: true
                    pattern: ^[0-9]{1,9}([.][0-9]+)?m?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be at least 10m
                      rule: "!quantity(string(self)).isLessThan(quantity('10m'))"
                  home:
                    description: The size of /home/user.
                    maxLength: 32
                    nullable: true
                    pattern: ^[0-9]{1,15}([.][0-9]+)?([KMGT]i|[kMGT])?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be at least 4Ki
                      rule: "!quantity(string(self)).isLessThan(quantity('4Ki'))"
                  memory:
                    description: Memory, with no swap. Files in the home and in /tmp count toward it.
                    maxLength: 32
                    nullable: true
                    pattern: ^[0-9]{1,15}([.][0-9]+)?([KMGT]i|[kMGT])?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be at least 16Mi
                      rule: "!quantity(string(self)).isLessThan(quantity('16Mi'))"
                  pids:
                    description: Processes and threads. A Pod has its kubelet's podPidsLimit instead.
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                    x-kubernetes-validations:
                    - message: must be at least 8
                      rule: self >= 8
                  tmp:
                    description: The size of /tmp.
                    maxLength: 32
                    nullable: true
                    pattern: ^[0-9]{1,15}([.][0-9]+)?([KMGT]i|[kMGT])?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be at least 4Ki
                      rule: "!quantity(string(self)).isLessThan(quantity('4Ki'))"
                type: object
              runtimeClassName:
                description: The OCI runtime on Docker, or the RuntimeClass of a Pod.
                nullable: true
                type: string
              start:
                description: When a run's sandbox is created.
                enum:
                - OnLease
                - OnFirstCommand
                - null
                nullable: true
                type: string
              tolerations:
                description: The taints that its Pods tolerate.
                items:
                  description: >-
                    The pod this Toleration is attached to tolerates any taint that matches the
                    triple <key,value,effect> using the matching operator <operator>.
                  properties:
                    effect:
                      description: >-
                        Effect indicates the taint effect to match. Empty means match all taint
                        effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: >-
                        Key is the taint key that the toleration applies to. Empty means match all
                        taint keys. If the key is empty, operator must be Exists; this combination means to
                        match all values and all keys.
                      type: string
                    operator:
                      description: >-
                        Operator represents a key's relationship to the value. Valid operators are
                        Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                        that a pod can tolerate all taints of a particular category.
                      type: string
                    tolerationSeconds:
                      description: >-
                        TolerationSeconds represents the period of time the toleration (which must be
                        of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                        default, it is not set, which means tolerate the taint forever (do not evict). Zero
                        and negative values will be treated as 0 (evict immediately) by the system.
                      format: int64
                      type: integer
                    value:
                      description: >-
                        Value is the taint value the toleration matches to. If the operator is Exists,
                        the value should be empty, otherwise just a regular string.
                      type: string
                  type: object
                nullable: true
                type: array
            type: object
          status:
            nullable: true
            properties:
              conditions:
                default: []
                description: "`Ready` says whether a sandbox of this class would be admitted, and if not, why."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              observedGeneration:
                description: The generation that the conditions speak of.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: SandboxClass
        type: object
        x-kubernetes-validations:
        - message: a class's name has at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sandboxes.leasebox.dev
spec:
  group: leasebox.dev
  names:
    kind: Sandbox
    plural: sandboxes
    shortNames:
    - sbx
    singular: sandbox
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .spec.class
      name: Class
      type: string
    - jsonPath: .spec.owner
      name: Owner
      type: string
    - jsonPath: .status.lease
      name: Lease
      type: string
    - jsonPath: .status.restarts
      name: Restarts
      type: integer
    - jsonPath: .status.node
      name: Node
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.runId
      name: Run
      priority: 1
      type: string
    - jsonPath: .status.remedy
      name: Remedy
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The sandbox of one live run. Deleting it removes the container, not the run.
        properties:
          spec:
            description: "The sandbox of one live run. It only reports: the run's lease decides whether it exists."
            properties:
              class:
                description: The SandboxClass that it is made from.
                pattern: ^[a-z0-9.-]{1,63}$
                type: string
              owner:
                description: The worker that holds the lease.
                type: string
              runId:
                description: The run's id in `agent_runs`.
                pattern: ^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$
                type: string
              uid:
                description: The user on whose behalf the run works.
                type: string
              workdir:
                description: The directory of the user's workspace that is mounted.
                maxLength: 1024
                minLength: 1
                nullable: true
                type: string
            required:
            - class
            - owner
            - runId
            - uid
            type: object
          status:
            nullable: true
            properties:
              conditions:
                default: []
                description: "`Ready` says whether a command would run at once, and if not, why."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              egress:
                description: >-
                  With an allowlist, what it may reach and has tried to. Only the HTTP API
                  reports it.
                nullable: true
                properties:
                  allow:
                    description: The rules that the sandbox was created with.
                    items:
                      description: Leave to connect to one port.
                      properties:
                        allowPrivate:
                          description: Lets the name resolve to a loopback, private or link-local address.
                          type: boolean
                        host:
                          description: A name, `*.suffix` for every name below it, or an IP address.
                          maxLength: 256
                          pattern: ^((\*\.)?[A-Za-z0-9_.-]+|\[?[0-9A-Fa-f:.]+\]?)$
                          type: string
                        port:
                          description: A TCP port.
                          format: uint16
                          maximum: 65535.0
                          minimum: 1.0
                          type: integer
                      required:
                      - host
                      - port
                      type: object
                    type: array
                  attempts:
                    description: The latest destinations, oldest first.
                    items:
                      properties:
                        count:
                          description: How many had this outcome.
                          format: uint32
                          minimum: 0.0
                          type: integer
                        destination:
                          description: A host and port.
                          type: string
                        outcome:
                          description: "`allowed`, `not_listed`, `private_address`, `name_mismatch` or `unreachable`."
                          type: string
                        time:
                          description: When the last was made.
                          format: date-time
                          type: string
                      required:
                      - count
                      - destination
                      - outcome
                      - time
                      type: object
                    type: array
                required:
                - allow
                - attempts
                type: object
              events:
                description: The latest events, oldest first. A cluster gets them as Events.
                items:
                  properties:
                    count:
                      description: How many times in a row.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    message:
                      type: string
                    reason:
                      type: string
                    time:
                      description: When it last happened.
                      format: date-time
                      type: string
                    type:
                      enum:
                      - Normal
                      - Warning
                      type: string
                  required:
                  - count
                  - message
                  - reason
                  - time
                  - type
                  type: object
                type: array
              image:
                description: The image of its class.
                nullable: true
                type: string
              lease:
                description: "`held`, or why the run keeps no sandbox, such as `lease_expired`."
                nullable: true
                type: string
              leaseExpiresAt:
                description: >-
                  When the lease ends unless it is renewed. A cluster is not told, so that
                  heartbeats write nothing.
                format: date-time
                nullable: true
                type: string
              limits:
                description: The limits of its class.
                nullable: true
                properties:
                  cpu:
                    maxLength: 32
                    pattern: ^[0-9]{1,9}([.][0-9]+)?m?$
                    x-kubernetes-int-or-string: true
                  home:
                    maxLength: 32
                    pattern: ^[0-9]{1,15}([.][0-9]+)?([KMGT]i|[kMGT])?$
                    x-kubernetes-int-or-string: true
                  memory:
                    maxLength: 32
                    pattern: ^[0-9]{1,15}([.][0-9]+)?([KMGT]i|[kMGT])?$
                    x-kubernetes-int-or-string: true
                  pids:
                    format: uint32
                    minimum: 0.0
                    type: integer
                  tmp:
                    maxLength: 32
                    pattern: ^[0-9]{1,15}([.][0-9]+)?([KMGT]i|[kMGT])?$
                    x-kubernetes-int-or-string: true
                required:
                - cpu
                - home
                - memory
                - pids
                - tmp
                type: object
              network:
                description: The network mode of its class.
                enum:
                - None
                - Allowlist
                - Bridge
                - null
                nullable: true
                type: string
              node:
                description: The node of its Pod.
                nullable: true
                type: string
              observedGeneration:
                description: The generation that this status speaks of.
                format: int64
                nullable: true
                type: integer
              remedy:
                description: What to do about a sandbox that is stuck.
                nullable: true
                type: string
              restarts:
                default: 0
                description: How often the sandbox was replaced.
                format: uint32
                minimum: 0.0
                type: integer
              sandboxId:
                description: The container's id or the Pod's UID. It changes when the sandbox is replaced.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: Sandbox
        type: object
    served: true
    storage: true
    subresources:
      status: {}
