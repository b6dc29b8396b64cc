description: One report from the logs of many tools
tools: [multiqc]
memory: 2G
in:
  logs:
out: {html: multiqc_report.html, data: multiqc_data/}
run: |
  multiqc --quiet --no-megaqc-upload --cl-config 'no_version_check: true' --file-list ${{ in.logs | lines }}
