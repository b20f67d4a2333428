import { once } from 'node:events';
import { get } from 'node:https';
import { text } from 'node:stream/consumers';
import type { Pod } from '@caulk/pod-spec';

/** Asks the agent in this sandbox. The lab's config lets anyone in, and its certificate is new. */
export async function askAgent(path: string): Promise<{ status: number; body: string }> {
  const options = { rejectUnauthorized: false, agent: false, timeout: 30_000 };
  const request = get(`https://127.0.0.1:10250${path}`, options);
  request.on('timeout', () => request.destroy(new Error(`${path} did not answer`)));
  const [response] = await once(request, 'response');
  return { status: response.statusCode, body: await text(response) };
}

export async function listPods(): Promise<Pod[]> {
  const { status, body } = await askAgent('/pods');
  // The agent has not read its manifests yet.
  if (status === 503) return [];
  return JSON.parse(body).items ?? [];
}
