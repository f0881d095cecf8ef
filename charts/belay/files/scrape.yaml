# What the chart's PodMonitor does, for a Prometheus without the operator. Name Belay's namespace below.
scrape_configs:
  - job_name: belay
    # The sentinel's namespace and pod, and the guard's node, are those that have the problem.
    honor_labels: true
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [belay-system]}
        selectors:
          - role: pod
            label: app.kubernetes.io/name=belay,app.kubernetes.io/component in (node,controller,holder,guard,sentinel)
    relabel_configs:
      - {action: keep, source_labels: [__meta_kubernetes_pod_container_port_name], regex: http}
      - {action: drop, source_labels: [__meta_kubernetes_pod_phase], regex: Failed|Succeeded}
      - {target_label: namespace, source_labels: [__meta_kubernetes_namespace]}
      - {target_label: pod, source_labels: [__meta_kubernetes_pod_name]}
      - {target_label: component, source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]}
      - {target_label: node, source_labels: [__meta_kubernetes_pod_node_name]}
