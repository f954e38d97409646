apiVersion: v2
name: apportion
description: A fair-share gang scheduler for Kubernetes, with a dashboard
type: application
version: 0.2.0
appVersion: 0.2.0
