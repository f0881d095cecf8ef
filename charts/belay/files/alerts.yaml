# Belay's alerts, as a Prometheus rule file. The chart installs a group only with its part.
# They expect the target labels job, component and node, which scrape.yaml and the PodMonitor set.
groups:
  - name: belay
    rules:
      - alert: BelayPodDown
        expr: up{job="belay", component!="holder"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Belay's {{ $labels.component }} on {{ $labels.node }} does not answer."
          description: "Mounted volumes keep working, but what this part would report goes unseen. Run `belay doctor --cluster`."
      - alert: BelayVersionSkew
        expr: count(count by (version) (belay_build_info)) > 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Belay's pods have had different versions for an hour."
          description: "A rollout is stuck, or one tag names two images. Run `belay doctor --cluster`."
  - name: belay-driver
    rules:
      - alert: BelayControllerAbsent
        expr: absent(belay_detaches_blocked)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No controller of Belay leads, or none is scraped."
          description: "No volume is made, attached or detached, and no mount pod is replaced. Run `belay doctor --cluster`."
      - alert: BelayPluginAbsent
        expr: absent(up{job="belay", component="node"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No node plugin of Belay answers, or none is scraped."
          description: "No pod can get one of Belay's volumes. Run `belay doctor --cluster`."
      - alert: BelayOperationsFailing
        expr: sum by (node, method) (rate(belay_csi_operations_total{code!="OK"}[10m])) / sum by (node, method) (rate(belay_csi_operations_total[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most calls of {{ $labels.method }} on {{ $labels.node }} fail."
          description: "Pods or claims are waiting, and their Events give the reason. Run `belay doctor --cluster`."
      - alert: BelayDetachBlocked
        expr: belay_detaches_blocked > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Belay cannot detach {{ $value }} volumes."
          description: "They can go to no other node. Run `belay check --cluster`, and do not remove the attachments' finalizers."
      - alert: BelayPoolAbsent
        expr: belay_pool_present == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The pool {{ $labels.pool }} is missing on {{ $labels.node }}."
          description: "Its volumes cannot be made, attached or deleted. Mount its storage there."
      - alert: BelayPoolFilling
        expr: belay_pool_free_bytes / belay_pool_size_bytes < 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The pool {{ $labels.pool }} has {{ $value | humanizePercentage }} free."
          description: "Grow its storage, or free what `belay trash list` shows with `belay trash purge`."
      - alert: BelayPoolFull
        expr: belay_pool_free_bytes / belay_pool_size_bytes < 0.02
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The pool {{ $labels.pool }} is almost full."
          description: "Writes to its dir volumes are about to fail. Grow its storage, or run `belay trash purge`."
  # For the volumes of the driver, and those that the holder keeps.
  - name: belay-mounts
    rules:
      - alert: BelayMountUnhealthy
        expr: belay_mount_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The volume {{ $labels.volume }} on {{ $labels.node }} does not serve, or has writes that are unprotected or lost."
          description: "Its Events say which. Run `kubectl describe pv {{ $labels.volume }}`."
      - alert: BelayFilesLost
        expr: belay_mount_lost_files > 0
        labels: {severity: critical}
        annotations:
          summary: "The volume {{ $labels.volume }} on {{ $labels.node }} has lost the last changes to {{ $value }} files."
          description: "Its Event WritesLost names them, and the folder with what was rescued. Run `kubectl describe pv {{ $labels.volume }}`."
      - alert: BelayDaemonRestarting
        expr: increase(belay_mount_restarts_total[15m]) > 3.5
        labels: {severity: warning}
        annotations:
          summary: "The daemon of {{ $labels.volume }} on {{ $labels.node }} keeps restarting."
          description: "Each restart pauses the volume. Read the log of its mount pod or its wrapped plugin, and see whether that runs out of memory."
      - alert: BelayWritesPilingUp
        expr: belay_mount_undurable_bytes > 512 * 1024 * 1024
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.volume }} on {{ $labels.node }} has {{ $value | humanize1024 }}B that its daemon has not stored."
          description: "They are lost with the node, and unprotected once the journal is full. See whether the store is slow or down."
  - name: belay-holder
    rules:
      - alert: BelayHolderAbsent
        expr: absent(up{job="belay", component="holder"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No holder of Belay runs, or none is scraped."
          description: "The mounts of wrapped drivers may die with their plugin. Run `belay doctor --cluster`."
      - alert: BelayHolderDown
        expr: up{job="belay", component="holder"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Belay's holder on {{ $labels.node }} does not answer."
          description: "The mounts of wrapped drivers there would die with their plugin, so do not restart one now. Run `belay doctor --cluster`."
      - alert: BelayWrappedPluginAway
        expr: belay_wrapped_plugin_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The plugin of {{ $labels.driver }} on {{ $labels.node }} is away, and its volumes are paused."
          description: "Their calls fail once the wrapper's --give-up time is over. See why the plugin's pod does not start."
      - alert: BelayMountsUnkept
        expr: belay_wrapped_unkept_mounts > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} mounts of {{ $labels.driver }} on {{ $labels.node }} are not kept."
          description: "They will die with their plugin. See that the holder there is Ready, and then stop their pods so that the volumes are mounted anew."
  - name: belay-guard
    rules:
      - alert: BelayGuardAbsent
        expr: absent(belay_nodes_dead)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No guard of Belay leads, or none is scraped."
          description: "Deleted claims' volumes wait and dead nodes are not fenced. Run `belay doctor --cluster`."
      - alert: BelayTrashHeld
        expr: belay_trash_volumes{state="held"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Only the admission policy holds {{ $value }} volumes of deleted claims."
          description: "Read the guard's log. Before you remove the policy or the chart, run `belay trash keep --held`."
      - alert: BelayTrashUnreadable
        expr: belay_trash_volumes{state="unreadable"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} volumes in the trash have marks that cannot be read."
          description: "They never expire. `belay trash list` shows them."
      - alert: BelayAdmissionUnchecked
        expr: sum by (rule) (increase(belay_admission_requests_total{outcome="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Requests passed without the rule {{ $labels.rule }}."
          description: "The guard could not make its look-up. Its log names each request."
      - alert: BelayVolumesStranded
        expr: belay_node_stranded_volumes > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} volumes are on {{ $labels.node }}, which does not answer."
          description: "Bring it back. Or make sure that it is off, and run `belay fence {{ $labels.node }}`."
      - alert: BelayFenceAgentFailing
        expr: increase(belay_fence_agent_calls_total{result="failed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The fence agent could not confirm that a node is off."
          description: "That node's volumes stay on it. Its Events have the agent's answer."
      - alert: BelayFenceHeld
        expr: belay_nodes_fence_held > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The guard holds back from fencing {{ $value }} nodes ({{ $labels.reason }})."
          description: "Too many are down or fenced already. Look for a fault of the network before you run `belay fence`."
      - alert: BelayNodeStillFenced
        expr: belay_nodes_fenced > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes have been fenced for hours."
          description: "Each may count against deadNodes.maxFenced. `belay fence --list` names them."
      - alert: BelayAttachmentStuck
        expr: belay_attachments_stuck > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} attaches or detaches do not finish."
          description: "Their pods cannot start. Run `belay check --cluster`."
  - name: belay-sentinel
    rules:
      - alert: BelaySentinelAbsent
        expr: absent(belay_sentinel_mounts)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No sentinel of Belay answers, or none is scraped."
          description: "Bad mounts go unnoticed. Run `belay doctor --cluster`."
      - alert: BelaySentinelStalled
        expr: time() - belay_sentinel_last_round_timestamp_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The sentinel on {{ $labels.node }} finishes no round."
          description: "Bad mounts there go unnoticed. Read its log."
      - alert: BelayTwoWriters
        expr: belay_sentinel_problem{problem=~"two-writers|revived"} == 1
        labels: {severity: critical}
        annotations:
          summary: "The pod {{ $labels.namespace }}/{{ $labels.pod }} on {{ $labels.node }} may be a second writer ({{ $labels.problem }})."
          description: "Data can be corrupted now. The pod's Events say which writer to stop."
      - alert: BelayBadMount
        expr: belay_sentinel_problem{problem!~"two-writers|revived"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The volume {{ $labels.volume }} of {{ $labels.namespace }}/{{ $labels.pod }} is {{ $labels.problem }}."
          description: "The pod's Events say whether a new pod would get a working mount."
