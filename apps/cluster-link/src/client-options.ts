import type { ClientOptions } from '@caulk/kube-api';
import { Counter, Histogram, type Service } from '@caulk/service';

/** client-go's, so that a query can add up the buckets of kubelets and of Caulk. */
const BUCKETS = [0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60];

/** The rate of the node's calls to the API server, and the kubelet's metrics of them. */
export function clientOptionsOf({ config, metrics }: Service): ClientOptions {
  const { kubeApiQps: perSecond, kubeApiBurst: burst } = config;
  const requests = new Counter({
    name: 'rest_client_requests_total',
    help: 'Requests to the API server, by the status of their answer.',
    labelNames: ['code', 'host', 'method'],
    registers: [metrics],
  });
  const durations = new Histogram({
    name: 'rest_client_request_duration_seconds',
    help: 'The time until the API server began its answer. Watches are left out.',
    labelNames: ['host', 'verb'],
    buckets: BUCKETS,
    registers: [metrics],
  });
  return {
    rate: perSecond === undefined ? undefined : { perSecond, burst },
    onRequest: ({ kind, method, host, status, durationMs }) => {
      requests.inc({ code: status ?? '<error>', host, method });
      if (kind === 'call') durations.observe({ host, verb: method }, durationMs / 1000);
    },
  };
}
