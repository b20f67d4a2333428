import type { ApiObject } from '@caulk/contracts';
import type { Context } from '../context.js';
import type { Usage } from '../stats/sample.js';
import type { Resource } from './resource.js';
import { Name } from './table.js';

const apiVersion = 'metrics.k8s.io/v1beta1';

const usageOf = ({ cpu, memory }: Usage): object => ({
  cpu: `${cpu.usageNanoCores ?? 0}n`,
  memory: `${Math.round(memory.workingSetBytes / 1024)}Ki`,
});

function metricsOf(
  kind: string,
  metadata: ApiObject['metadata'],
  { cpu }: Usage,
  figures: object,
): ApiObject {
  return {
    ...{ apiVersion, kind, metadata },
    ...{ timestamp: new Date(cpu.time).toISOString(), window: '1s' },
    ...figures,
  };
}

/** What metrics-server would say, for `kubectl top`. */
export function metricsResources({ sampler, pods, service: { config } }: Context): Resource[] {
  const common = { apiVersion, columns: { Name } };
  return [
    {
      ...{ ...common, kind: 'NodeMetrics', plural: 'nodes', isClusterWide: true },
      async list(scope) {
        const { node } = await sampler.sampleWithRates(scope);
        return [
          metricsOf('NodeMetrics', { name: config.nodeName, uid: config.nodeName }, node, {
            usage: usageOf(node),
          }),
        ];
      },
    },
    {
      ...{ ...common, kind: 'PodMetrics', plural: 'pods' },
      async list(scope) {
        const labels = new Map(
          (await pods.all(scope)).map(({ pod: { metadata } }) => [metadata.uid, metadata.labels]),
        );
        return (await sampler.sampleWithRates(scope)).pods.map((pod) => {
          const containers = pod.containers.map((each) => ({
            name: each.name,
            usage: usageOf(each),
          }));
          return metricsOf(
            'PodMetrics',
            { ...pod.podRef, labels: labels.get(pod.podRef.uid) },
            pod,
            { containers },
          );
        });
      },
    },
  ];
}
