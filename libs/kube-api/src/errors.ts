const MAX_MESSAGE_LENGTH = 2_000;

/** The server answered, and refused. The message is its own. */
export class ApiError extends Error {
  override readonly name = 'ApiError';
  readonly code: number;

  constructor(code: number, message: string) {
    super(message.slice(0, MAX_MESSAGE_LENGTH));
    this.code = code;
  }
}

export function hasCode(error: unknown, ...codes: number[]): boolean {
  return error instanceof ApiError && codes.includes(error.code);
}

/** The body is a Status, unless a proxy in between has answered. */
export function refusalOf(code: number, body: string): ApiError {
  if (code === 401) {
    return new ApiError(code, "the API server does not accept the kubeconfig's credentials");
  }
  let message: unknown;
  try {
    ({ message } = JSON.parse(body) as { message?: unknown });
  } catch {
    // Not JSON, so it is shown as it is.
  }
  const said = typeof message === 'string' ? message : `HTTP ${code} ${body.trim().slice(0, 200)}`;
  return new ApiError(code, said);
}

/** JSON.parse quotes the text in its errors, and the text may be a Secret. */
export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    throw new Error("the server's answer is not JSON: check the kubeconfig's server");
  }
}
