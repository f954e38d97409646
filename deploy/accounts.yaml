# Each process has an account of its own, so that the one which faces users can never bind or evict.
apiVersion: v1
kind: Namespace
metadata:
  name: apportion
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: sync, namespace: apportion}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: web, namespace: apportion}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: worker, namespace: apportion}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: previews, namespace: apportion}
automountServiceAccountToken: false
