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
  replicatedJobs:
    - name: hosts
      template:
        spec:
          parallelism: $nodes
          completions: $nodes
          backoffLimit: 0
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
                  resources:
                    limits:
                      nvidia.com/gpu: $gpus
