import type { AgentName } from '../driver/contender.js';

export interface ProcessSample {
  residentBytes: number;
  descriptors: number;
  /** Heap and external memory after a collection. The broker does not tell. */
  heapBytes?: number;
  /** The part of that which V8 has compiled. */
  codeBytes?: number;
}

/** A node between two rounds, when no client is connected. */
export interface Sample {
  seconds: number;
  operations: number;
  /** How many pods have come and gone, static and scheduled. */
  pods: number;
  /** The agent's processes, by name. */
  processes: Record<string, ProcessSample>;
  /** Of containerd, and of its shims together. */
  runtimeDescriptors: Record<string, number>;
  /** Caulk's census by service and kind, or the kubelet's goroutines. */
  census: Record<string, number>;
}

export interface SoakRecord {
  agent: AgentName;
  samples: Sample[];
  /** Mounts, records and the like that outlasted their pods. */
  leftovers: string[];
  failed: number;
  firstFailures: string[];
}
