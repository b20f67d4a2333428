import { hasStatus, status } from '@caulk/grpc';
import type { DraEndpoint } from '@caulk/plugin-client/dra';
import { Gauge, Histogram, type Service } from '@caulk/service';
import type { Records } from './record.js';

const MAX_DRIVER_LABELS = 64;
const BUCKETS = Array.from({ length: 15 }, (_, index) => 0.1 * 400 ** (index / 14));

type Operation = 'Prepare' | 'Unprepare';

export interface ClaimMetrics {
  /** Times one attempt at all of a pod's claims. */
  operation<T>(name: Operation, work: Promise<T>): Promise<T>;
  call<T>(name: Operation, driver: string, endpoint: DraEndpoint, work: Promise<T>): Promise<T>;
}

/** The kubelet's metrics, under its names. */
export function createClaimMetrics({ metrics, env }: Service, records: Records): ClaimMetrics {
  const registers = [metrics];
  const operations = new Histogram({
    name: 'dra_operations_duration_seconds',
    help: "How long it took to prepare or unprepare all of a pod's claims.",
    labelNames: ['operation_name', 'is_error'],
    buckets: BUCKETS,
    registers,
  });
  const calls = new Histogram({
    name: 'dra_grpc_operations_duration_seconds',
    help: 'How long a call to a DRA driver took.',
    labelNames: ['driver_name', 'method_name', 'grpc_status_code'],
    buckets: BUCKETS,
    registers,
  });
  new Gauge({
    name: 'dra_resource_claims_in_use',
    help: 'Prepared claims, for each driver and for <any>.',
    labelNames: ['driver_name'],
    registers,
    collect() {
      this.reset();
      this.set({ driver_name: '<any>' }, 0);
      for (const { parts } of records.values()) {
        if ([...parts.values()].some(({ devices }) => !devices)) continue;
        for (const name of ['<any>', ...parts.keys()]) this.inc({ driver_name: name });
      }
    },
  });
  // A label is kept for good, and a driver chooses its name.
  const labelled = new Set<string>();
  const timed = async <T>(
    work: Promise<T>,
    note: (seconds: number, error?: unknown) => void,
  ): Promise<T> => {
    const began = env.clock.monotonic();
    const seconds = (): number => (env.clock.monotonic() - began) / 1000;
    const result = await work.catch((error: unknown) => {
      note(seconds(), error);
      throw error;
    });
    note(seconds());
    return result;
  };
  return {
    operation: (name, work) =>
      timed(work, (seconds, error) => {
        const labels = { operation_name: `${name}Resources`, is_error: String(Boolean(error)) };
        operations.observe(labels, seconds);
      }),
    call: (name, driver, { version }, work) =>
      timed(work, (seconds, error) => {
        if (labelled.size < MAX_DRIVER_LABELS) labelled.add(driver);
        const labels = {
          driver_name: labelled.has(driver) ? driver : 'other',
          method_name: `/k8s.io.kubelet.pkg.apis.dra.${version}/Node${name}Resources`,
          grpc_status_code: codeOf(error),
        };
        calls.observe(labels, seconds);
      }),
  };
}

/** As Go spells it, such as `DeadlineExceeded`. */
function codeOf(error: unknown): string {
  const cause = error instanceof Error ? error.cause : undefined;
  // With no cause the call was answered, and it is the answer that is wrong.
  if (cause === undefined) return 'OK';
  if (!hasStatus(cause)) return 'Unavailable';
  if (cause.code === status.CANCELLED) return 'Canceled';
  const words = (status[cause.code] as string | undefined)?.split('_') ?? ['UNKNOWN'];
  return words.map((word) => word.slice(0, 1) + word.slice(1).toLowerCase()).join('');
}
