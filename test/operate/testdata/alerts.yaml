# For each of the chart's alerts: series that make it fire at a time, and series that come close and do not.
# Values are a minute apart, in promtool's notation: 5x3 is 5 four times, and 0+2x3 is 0 2 4 6. Alone, 0x3 needs quotes.
BelayPodDown:
  at: 6m
  fires: {'up{job="belay", component="node", node="n1"}': '0x9'}
  quiet: {'up{job="belay", component="node", node="n1"}': 1x3 0x5, 'up{job="other"}': '0x9', 'up{job="belay", component="holder"}': '0x9'}
BelayVersionSkew:
  at: 65m
  fires: {'belay_build_info{version="1"}': 1x70, 'belay_build_info{version="2"}': 1x70}
  quiet: {'belay_build_info{version="1"}': 1x30, 'belay_build_info{version="2", node="n1"}': 1x70, 'belay_build_info{version="2", node="n2"}': 1x70}
BelayControllerAbsent:
  at: 9m
  fires: {belay_detaches_blocked: 0 stale}
  quiet: {'belay_detaches_blocked{pod="old"}': 0 stale, 'belay_detaches_blocked{pod="new"}': _x3 0x9}
BelayPluginAbsent:
  at: 6m
  fires: {'up{job="belay", component="node"}': '0x9', 'up{job="belay", component="guard"}': 1x9}
  quiet: {'up{job="belay", component="node", node="n1"}': '0x9', 'up{job="belay", component="node", node="n2"}': 1x9}
BelayMountUnhealthy:
  at: 4m
  fires: {'belay_mount_healthy{volume="v", node="n1"}': 1 0x5}
  quiet: {'belay_mount_healthy{volume="v", node="n1"}': 1 0 1 0 0}
BelayFilesLost:
  at: 2m
  fires: {'belay_mount_lost_files{volume="v", node="n1"}': 0 0 3}
  quiet: {'belay_mount_lost_files{volume="v", node="n1"}': 3 0 0}
BelayDaemonRestarting:
  at: 20m
  fires: {'belay_mount_restarts_total{volume="v", node="n1"}': 0x15 1 2 3 4 4}
  quiet: {'belay_mount_restarts_total{volume="v", node="n1"}': 50x15 51 52 53 53 53}
BelayWritesPilingUp:
  at: 20m
  fires: {'belay_mount_undurable_bytes{volume="v", node="n1"}': 600000000x20}
  quiet: {'belay_mount_undurable_bytes{volume="v", node="n1"}': 600000000x10 0 600000000x10, 'belay_mount_undurable_bytes{volume="w"}': 500000000x20}
BelayOperationsFailing:
  at: 20m
  fires: {'belay_csi_operations_total{node="n1", method="NodeStageVolume", code="Unavailable"}': 1+1x20}
  quiet:
    'belay_csi_operations_total{node="n1", method="NodeStageVolume", code="Unavailable"}': 1+1x20
    'belay_csi_operations_total{node="n1", method="NodeStageVolume", code="OK"}': 1+2x20
    'belay_csi_operations_total{node="n1", method="CreateVolume", code="InvalidArgument"}': 1 2 3x20
BelayDetachBlocked:
  at: 11m
  fires: {belay_detaches_blocked: 1x12}
  quiet: {belay_detaches_blocked: 0x4 1x8}
BelayPoolAbsent:
  at: 4m
  fires: {'belay_pool_present{pool="p", node="n1"}': 1 0x5}
  quiet: {'belay_pool_present{pool="p", node="n1"}': 0 1x5}
BelayPoolFilling:
  at: 16m
  fires: {'belay_pool_free_bytes{pool="p"}': 9x20, 'belay_pool_size_bytes{pool="p"}': 100x20}
  quiet: {'belay_pool_free_bytes{pool="p"}': 11x20, 'belay_pool_size_bytes{pool="p"}': 100x20}
BelayPoolFull:
  at: 4m
  fires: {'belay_pool_free_bytes{pool="p"}': 1x5, 'belay_pool_size_bytes{pool="p"}': 100x5}
  # An absent pool has neither size nor room.
  quiet: {'belay_pool_free_bytes{pool="p"}': 3x5, 'belay_pool_size_bytes{pool="p"}': 100x5, 'belay_pool_free_bytes{pool="q"}': '0x5', 'belay_pool_size_bytes{pool="q"}': '0x5'}
BelayHolderAbsent:
  at: 11m
  fires: {'up{job="belay", component="node"}': 1x12}
  quiet: {'up{job="belay", component="holder"}': '0x12'}
BelayHolderDown:
  at: 6m
  fires: {'up{job="belay", component="holder", node="n1"}': '0x9', 'up{job="belay", component="holder", node="n2"}': 1x9}
  quiet: {'up{job="belay", component="holder", node="n1"}': 1x3 0x5, 'up{job="belay", component="node", node="n1"}': '0x9'}
BelayWrappedPluginAway:
  at: 4m
  fires: {'belay_wrapped_plugin_up{driver="d", node="n1"}': 1 0x5}
  quiet: {'belay_wrapped_plugin_up{driver="d", node="n1"}': 1 0 1 0 0}
BelayMountsUnkept:
  at: 6m
  fires: {'belay_wrapped_unkept_mounts{driver="d", node="n1"}': 2x9}
  quiet: {'belay_wrapped_unkept_mounts{driver="d", node="n1"}': 2x3 0x5, 'belay_wrapped_mounts{driver="d", node="n1"}': 2x9}
BelayGuardAbsent:
  at: 9m
  fires: {belay_nodes_dead: 0 stale}
  quiet: {belay_nodes_dead: '0x9'}
BelayTrashHeld:
  at: 6m
  fires: {'belay_trash_volumes{state="held"}': 1x9}
  quiet: {'belay_trash_volumes{state="held"}': 1 0 1x9, 'belay_trash_volumes{state="expiring"}': 1x9}
BelayTrashUnreadable:
  at: 65m
  fires: {'belay_trash_volumes{state="unreadable"}': 1x70}
  quiet: {'belay_trash_volumes{state="unreadable"}': '0x70', 'belay_trash_volumes{state="kept"}': 1x70}
BelayAdmissionUnchecked:
  at: 20m
  fires: {'belay_admission_requests_total{rule="import", outcome="failed"}': 0x18 1 1}
  quiet: {'belay_admission_requests_total{rule="import", outcome="failed"}': 0 1x20, 'belay_admission_requests_total{rule="import", outcome="denied"}': 0+1x20}
BelayVolumesStranded:
  at: 6m
  fires: {'belay_node_stranded_volumes{node="n2"}': 2x9}
  quiet: {'belay_node_stranded_volumes{node="n2"}': 2 2 stale, 'belay_node_stranded_volumes{node="n3"}': '0x9'}
BelayFenceAgentFailing:
  at: 5m
  fires: {'belay_fence_agent_calls_total{result="failed"}': 0x3 1 1}
  quiet: {'belay_fence_agent_calls_total{result="failed"}': '0x5', 'belay_fence_agent_calls_total{result="confirmed"}': 0x3 1 1}
BelayFenceHeld:
  at: 6m
  fires: {'belay_nodes_fence_held{reason="limit"}': 1x9}
  quiet: {'belay_nodes_fence_held{reason="limit"}': 0x3 1x5}
BelayNodeStillFenced:
  at: 365m
  fires: {belay_nodes_fenced: 1x370}
  quiet: {belay_nodes_fenced: 0x60 1x310}
BelayAttachmentStuck:
  at: 6m
  fires: {belay_attachments_stuck: 1x9}
  quiet: {belay_attachments_stuck: 1x3 0x5}
BelaySentinelAbsent:
  at: 12m
  fires: {belay_sentinel_mounts: 3 stale}
  quiet: {belay_sentinel_mounts: '0x12'}
BelaySentinelStalled:
  at: 25m
  fires: {'belay_sentinel_last_round_timestamp_seconds{node="n1"}': 60x25}
  # A sentinel that has just started has had no round.
  quiet: {'belay_sentinel_last_round_timestamp_seconds{node="n1"}': 0+60x25, 'belay_sentinel_last_round_timestamp_seconds{node="n2"}': _x24 0 0}
BelayTwoWriters:
  at: 1m
  fires: {'belay_sentinel_problem{problem="two-writers", namespace="shop", pod="db", node="n1"}': _ 1}
  quiet: {'belay_sentinel_problem{problem="severed", namespace="shop", pod="db", node="n1"}': 1 1}
BelayBadMount:
  at: 6m
  fires: {'belay_sentinel_problem{problem="severed", namespace="shop", pod="db", volume="v"}': 1x9}
  quiet: {'belay_sentinel_problem{problem="severed", pod="healed"}': 1 1 stale, 'belay_sentinel_problem{problem="revived"}': 1x9}
