/** The kubelet's labels, by which crictl and other tools know a pod, and Caulk's own. */
export const LABEL = {
  podName: 'io.kubernetes.pod.name',
  podNamespace: 'io.kubernetes.pod.namespace',
  podUid: 'io.kubernetes.pod.uid',
  containerName: 'io.kubernetes.container.name',
  /** Which agent made it: the `agentId` of its config. */
  agent: 'io.caulk.agent',
  run: 'io.caulk.run',
} as const;

/** A label selector for the sandboxes and containers of one agent, or of one of its runs. */
export function ownLabels(agentId: string, run?: number): Record<string, string> {
  return { [LABEL.agent]: agentId, ...(run !== undefined && { [LABEL.run]: String(run) }) };
}

/** The run that a sandbox or container belongs to, or undefined if it is not this agent's. */
export function runOf(agentId: string, labels: Record<string, string>): number | undefined {
  const run = Number(labels[LABEL.run]);
  return labels[LABEL.agent] === agentId && Number.isSafeInteger(run) && run > 0 ? run : undefined;
}
