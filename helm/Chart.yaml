apiVersion: v2
name: hermetic
description: A self-hosted agent service whose team-wide learning is sandboxed, signed and reviewed.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
