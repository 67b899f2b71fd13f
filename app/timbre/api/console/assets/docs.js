SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#viewer",
  deepLinking: true,
  showExtensions: true,
  validatorUrl: null,
});
