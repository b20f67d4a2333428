export interface Figure {
  title: string;
  unit: string;
  atMost?: number;
  atLeast?: number;
  /** The target is an earlier result with two decimals, so the ratio is rounded likewise. */
  rounded?: boolean;
}

/** What each figure is, and its target as Caulk ÷ kubelet. */
export const FIGURES = {
  register: { title: 'socket appears → plugin told', unit: 'ms', atMost: 0.04, rounded: true },
  start: { title: 'manifest saved → process runs', unit: 'ms', atMost: 0.9 },
  startVolume: { title: 'the same, with a hostPath volume', unit: 'ms', atMost: 1 },
  startTen: { title: 'ten manifests → all run', unit: 'ms', atMost: 0.9 },
  startTenVolumes: { title: 'the same, with hostPath volumes', unit: 'ms', atMost: 1 },
  bound: { title: 'scheduled pod bound → Ready on the API server', unit: 'ms', atMost: 0.5 },
  startCsi: { title: 'pod with a CSI volume created → process runs', unit: 'ms', atMost: 1 },
  edit: { title: 'manifest edited → successor runs', unit: 'ms', atMost: 0.04, rounded: true },
  exec: { title: 'exec of `true`', unit: 'ms', atMost: 0.9 },
  output: { title: 'exec output', unit: 'MB/s', atLeast: 1.2 },
  startCpu: { title: "the agent's CPU for a start", unit: 'ms', atMost: 1.25 },
  stopCpu: { title: "the agent's CPU for a stop", unit: 'ms', atMost: 1.25 },
  execCpu: { title: "the agent's CPU for an exec", unit: 'ms', atMost: 1.25 },
  probesCpu: { title: 'CPU, 110 pods with an HTTP probe a second', unit: 'ms/s', atMost: 1 },
  idleCpu: { title: 'idle CPU, 10 pods', unit: 'ms/s', atMost: 0.15 },
  idleMemory: { title: 'idle memory (PSS), 10 pods', unit: 'MB', atMost: 0.95 },
  usedMemory: { title: 'memory (PSS) after the starts, edits and execs', unit: 'MB' },
} satisfies Record<string, Figure>;

export type Samples = Partial<Record<keyof typeof FIGURES, number[]>>;
