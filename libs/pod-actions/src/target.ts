import type { Runtime } from '@caulk/cri';

/** The container that a probe or hook is about. */
export interface ActionTarget {
  runtime: Pick<Runtime, 'call'>;
  containerId: string;
  podIP: string | undefined;
  ports: readonly { name?: string | undefined; containerPort: number }[];
}

export interface Outcome {
  ok: boolean;
  /** Why it failed. */
  message: string;
  commandTimedOut?: boolean;
}

export interface Endpoint {
  host: string;
  port: number;
}

/** The kubelet reads no more than this of an answer. */
export const MAX_OUTPUT_BYTES = 10 * 1024;

export const PASSED: Outcome = { ok: true, message: '' };

export function failed(message: string): Outcome {
  return { ok: false, message };
}

/** Throws where there is nothing to dial, which is no fault of the container's. */
export function endpointOf(
  { host, port }: { host?: string; port: number | string },
  { podIP, ports }: ActionTarget,
): Endpoint {
  const address = host ?? podIP;
  if (!address) throw new Error('the pod has no IP address');
  const number = ports.find(({ name }) => name === port)?.containerPort ?? Number(port);
  if (!Number.isInteger(number) || number < 1 || number > 65_535) {
    throw new Error(`the container has no port named "${port}": add it to its ports`);
  }
  return { host: address, port: number };
}

export function authorityOf({ host, port }: Endpoint): string {
  return host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
}
