# The template that kubernetes.sh fills in.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cdnet
---
# JAX finds the other hosts by reading its own pod and job.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cdnet
rules:
  - apiGroups: [""]
    resources: [pods, services]
    verbs: [get, list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cdnet
subjects:
  - kind: ServiceAccount
    name: cdnet
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: cdnet
---
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: $name
spec:
  failurePolicy:
    maxRestarts: 10
    # A failed job's message names the rule of podFailurePolicy, below, that its pod matched.
    rules:
      - name: preempted
        action: RestartJobSetAndIgnoreMaxRestarts
        onJobFailureReasons: [PodFailurePolicy]
        onJobFailureMessagePatterns: ["has condition DisruptionTarget ", "exit code 143 "]
      - name: mistake
        action: FailJobSet
        onJobFailureReasons: [PodFailurePolicy]
        onJobFailureMessagePatterns: ["exit code 2 "]
  replicatedJobs:
    - name: hosts
      template:
        spec:
          parallelism: $nodes
          completions: $nodes
          backoffLimit: 0
          podFailurePolicy:
            rules:
              - action: FailJob
                onPodConditions:
                  - type: DisruptionTarget
                    status: "True"
              # cdnet leaves with 2 for a mistake, and with 143 once any host has had SIGTERM.
              - action: FailJob
                onExitCodes:
                  operator: In
                  values: [2, 143]
          template:
            spec:
              serviceAccountName: cdnet
              restartPolicy: Never
              terminationGracePeriodSeconds: 180
              containers:
                - name: cdnet
                  image: $image
                  args: $arguments
                  env:
                    - name: CDNET_CACHE
                      value: $cache
                    # A pod that cannot use its GPUs then stops, and does not train on the CPU.
                    - name: JAX_PLATFORMS
                      value: $platforms
                  resources:
                    limits:
                      nvidia.com/gpu: $gpus
                  volumeMounts:
                    - name: shared-memory
                      mountPath: /dev/shm
              # NCCL needs more shared memory than a container's default of 64 MB.
              volumes:
                - name: shared-memory
                  emptyDir:
                    medium: Memory
