import { writeFileSync } from 'node:fs';
import { get } from 'node:http';
import { once } from 'node:events';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import type { Scope } from '@caulk/scope';
import { Daemon, freePort, program, REPOSITORY, tempDir } from '@caulk/tools/lab';

/** What kube-prometheus scrapes on a node. */
export const PATHS = ['/metrics', '/metrics/cadvisor', '/metrics/probes', '/metrics/slis'];

export interface Result {
  labels: Record<string, string>;
  value: number;
}

export type Query = (expression: string) => Promise<Result[]>;

/** Scrapes the node's API each second, labelled as by kube-prometheus. `access` is part of a job. */
export async function startPrometheus(scope: Scope, access: object): Promise<Query> {
  const directory = tempDir(scope);
  const address = `127.0.0.1:${await freePort()}`;
  const jobs = PATHS.map((path) => ({
    job_name: path,
    metrics_path: path,
    scheme: 'https',
    honor_labels: true,
    static_configs: [
      {
        targets: ['127.0.0.1:10250'],
        labels: { job: 'kubelet', service: 'kubelet', metrics_path: path },
      },
    ],
    ...access,
  }));
  const config = {
    global: { scrape_interval: '1s' },
    rule_files: [join(REPOSITORY, 'deploy/prometheus/alerts.yaml')],
    scrape_configs: jobs,
  };
  writeFileSync(join(directory, 'config.json'), JSON.stringify(config));
  await new Daemon(scope, {
    label: 'prometheus',
    command: program('prometheus'),
    args: [
      `--config.file=${directory}/config.json`,
      `--storage.tsdb.path=${directory}/data`,
      `--web.listen-address=${address}`,
    ],
    ready: (started) => started.waitForOutput('Server is ready to receive web requests'),
  }).start();
  return async (query) => {
    const url = `http://${address}/api/v1/query?${new URLSearchParams({ query })}`;
    const [response] = await once(get(url, { agent: false, signal: scope.signal }), 'response');
    const { data, error } = await json(response);
    if (error) throw new Error(`${query}: ${error}`);
    return data.result.map(({ metric, value }) => ({ labels: metric, value: Number(value[1]) }));
  };
}
