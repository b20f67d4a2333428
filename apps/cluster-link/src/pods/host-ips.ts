import type { PodView } from '@caulk/contracts';

/**
 * A pod's host addresses are its Node's, which a cloud's controller or DNS may have chosen.
 * pod-runner knows only the machine's own.
 */
export function withHostIPs(view: PodView, ips: readonly string[]): PodView {
  const { spec, status } = view.pod;
  const [hostIP] = ips;
  if (!hostIP || !status?.hostIP) return view;
  const hostIPs = ips.map((ip) => ({ ip }));
  const own = spec.hostNetwork && status.podIP ? { podIP: hostIP, podIPs: hostIPs } : {};
  return { ...view, pod: { ...view.pod, status: { ...status, hostIP, hostIPs, ...own } } };
}
